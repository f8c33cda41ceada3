"""Pictures and pages. They read what runs have written, and no run depends on them."""
