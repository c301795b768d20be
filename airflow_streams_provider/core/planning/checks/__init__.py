"""What is looked at once the steps are known: what they destroy, set off and need."""
