"""From a study's settings to trained members. `research.command` shows the whole run in order."""
