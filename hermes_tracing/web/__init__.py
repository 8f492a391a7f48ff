"""The web page, in three forms: served by ``ui``, as a tab of Hermes's dashboard, and as a ``report``."""
