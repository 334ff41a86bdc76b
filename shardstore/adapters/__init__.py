"""Views and Loaders in the forms that other trainers take. There is a file for each trainer."""
