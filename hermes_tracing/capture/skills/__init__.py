"""Which version of a skill each turn loads, and what each call changes in a skill or a memory."""
