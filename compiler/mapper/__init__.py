"""Map: finds the best tile sizes, loop order and split over cores for one kernel."""
