"""The steps of a build that join the corpus, the classifier and the replacer. They hold no Beam."""
