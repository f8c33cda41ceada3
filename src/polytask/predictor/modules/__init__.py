"""The modules of a stored model that read a table's columns. The others are in trained/modules/."""
