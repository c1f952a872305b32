"""What each kind of value shows, as data for the browser and answers to its questions."""
