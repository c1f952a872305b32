"""Still pictures of the scenes, for readers who have no widgets."""
