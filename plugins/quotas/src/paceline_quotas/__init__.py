"""The algorithms `fixed_window`, `sliding_counter`, `calendar` and `concurrency`."""
