"""A trained policy outside training: loaded from its folder, played, filmed and exported."""
