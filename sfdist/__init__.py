"""sfdist"""
