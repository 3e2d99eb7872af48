"""Rules for convolutions and pools. Each offers plans, and the search takes the cheapest legal one."""
