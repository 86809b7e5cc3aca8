"""Where steps are stored, and the batches cut from them."""
