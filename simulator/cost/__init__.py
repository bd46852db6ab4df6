"""Area and energy, and the technology's prices from which they follow."""
