"""Images that are still files or records: finding, decoding and streaming them."""
