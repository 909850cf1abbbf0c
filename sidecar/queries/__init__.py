"""Answers to users' questions. They ask `decide`, and leave the books as they were."""
