"""From tags to frames to series, and writing a derived series."""
