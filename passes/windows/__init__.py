"""Rules for convolutions and pools. Each offers plans, and the planner takes the cheapest legal one."""
