"""What `denoise` and `rescan` do with files: one scan, a tree of them, or a manifest."""
