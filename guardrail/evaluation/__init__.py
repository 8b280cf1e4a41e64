"""Measure and calibrate the guard on a user's data, and run the LDT and CoCoTen papers' studies on it."""
