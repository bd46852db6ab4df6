"""What each unit of the chip takes to do its work. Every other module gets its times from here."""
