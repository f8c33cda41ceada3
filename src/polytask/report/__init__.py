"""Makes pictures and pages from what runs have written. No run depends on them."""
