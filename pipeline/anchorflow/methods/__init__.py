"""The algorithms that turn moments and counts into topics or causes."""
