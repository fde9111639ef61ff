"""The statistics of the project, as functions on Arrow tables and NumPy arrays. No model runs here.

docs/method.md describes the methods. Start with `equations`, which holds the paper's definitions, and then
read `estimation`, which holds the estimator of a word's average treatment effect (ATE).

A build goes through the modules in this order:

1. `counting` and `lexicon` count the words, and keep those that are frequent or are to be measured.
2. `screening` and `word_selection` narrow the words, if only the strongest are wanted.
3. `sampling`, `planning` and `subsampling` choose the texts and the occurrences to perturb.
4. `effects` reduces the measurements to sums, which can be added up across workers.
5. `rows` turns the sums into the table, through `estimation` and `intervals`.

The review by group is in `fairness`, word probes are in `lift`, and the gate's tests are in `paired`.

These terms are used throughout:

- A *mask* is one occurrence of a word in a text. To *perturb* it is to score the text with replacements in
  the word's place.
- A *context* of a word is a distinct text that contains it.
- A *proxy* is a cheap approximation of a word's effect in one text, which needs no replacements.
- A *target* is one of the classifier's outputs, such as "toxic".
- A *bucket* is the part of a corpus that one worker holds at a time.
- *Duplicates* are rows of a corpus with the same text. The column `copies` counts a text's rows, and the
  column `positives` counts those of them that are labelled positive.
- `flag_at` is the threshold: a text is *flagged* if its score is at least that.
- `is_raw` says that the scores are not probabilities, and so have no bounds.
"""
