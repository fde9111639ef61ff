"""One file for each kind of intervention. A subclass of `Intervention` here needs no registering."""
