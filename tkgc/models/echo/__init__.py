"""echo, the model that scores from the facts near a query."""
