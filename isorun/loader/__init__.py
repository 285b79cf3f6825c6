"""The one way to load a model and combine its folds, seeds and members.

Each published folder holds these modules joined into one file, isorun_model.py. So they import nothing of
isorun's but each other's names, and no two define the same name.
"""
