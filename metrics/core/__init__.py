"""The interface of a metric, and the algorithms that every geometry shares."""
