"""What each view of the page is sent: no more than it draws."""
