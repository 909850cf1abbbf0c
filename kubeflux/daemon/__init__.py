"""The long-running processes, and what each is made of."""
