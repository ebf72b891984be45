"""The SavedModel, its versions, a local server and a client. Importing this loads nothing heavy."""
