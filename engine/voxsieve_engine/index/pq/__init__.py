"""The `auto` index: exact while that is fast, then a product-quantisation (PQ) scan with an exact re-rank."""
