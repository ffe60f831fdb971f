"""Keys, their values as they are typed, and the settings that a sweep makes of them."""
