"""The posterior over trees and their parameters, as weighted draws."""
