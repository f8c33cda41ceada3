name: aligned
