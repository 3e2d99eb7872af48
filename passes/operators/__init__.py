"""Operators other than windows, said in the verbs of the builder, which spells them for the target."""
