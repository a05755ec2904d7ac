"""The Indian buffet process: its methods, summaries and predictions."""
