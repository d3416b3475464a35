"""Pictures of what excites a channel, a concept or a class."""
