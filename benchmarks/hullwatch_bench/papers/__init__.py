"""The two papers' comparisons, trained and scored here and printed beside the published rows."""
