"""Running transformer models: loading, devices, tokens, batches and fine-tuning.

BERT, DistilBERT, RoBERTa and XLM-R run on the *fast path*, which is our own forward pass over sequences that
are packed without padding (see `encoder`). Any other model runs on the *plain path*, which calls the model's
own `forward`. In the shapes of tensors, `width` is the model's hidden size.
"""
