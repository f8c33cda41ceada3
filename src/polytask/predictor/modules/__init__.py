"""These modules of a stored model read a table's columns. The others are in trained/modules/."""
