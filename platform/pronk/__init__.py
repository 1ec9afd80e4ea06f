"""pronk"""
