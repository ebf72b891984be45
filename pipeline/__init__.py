"""The stages from a raw log to an export, and the command line that calls them."""
