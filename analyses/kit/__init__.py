"""What the analyses share: estimates, claims, drawing, and the page that holds them."""
