"""The vector language, the steps that methods are made of, and the compile cache."""
