"""Everything that looks at the characters of a text: words, terms, masks, splicing and display."""
