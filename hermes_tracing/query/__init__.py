"""The questions that the commands answer. Each returns typed records, whose JSON form is defined here."""
