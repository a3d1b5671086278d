NR > 1 { units[$1] += $3 }
END { for (region in units) print region "," units[region] }
