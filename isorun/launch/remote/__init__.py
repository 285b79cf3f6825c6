"""What any launcher needs to run an attempt on another machine."""
