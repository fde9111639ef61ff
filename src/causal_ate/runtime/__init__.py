"""Storage, fingerprints, and the working files from which a build resumes."""
