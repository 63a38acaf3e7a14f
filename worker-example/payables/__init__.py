"""A payables agent on Temporal, with a page where its user confirms payments."""
