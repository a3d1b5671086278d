use strict;
use IO::Socket::INET;

my $port = $ENV{PORT} or die "PORT is not set\n";
open my $file, '<', '/app/greeting.txt' or die "/app/greeting.txt: $!\n";
my $greeting = <$file>;
my $server = IO::Socket::INET->new(LocalAddr => "127.0.0.1:$port", Listen => 5, ReuseAddr => 1) or die "$@\n";
while (my $client = $server->accept) {
    print STDERR "greeting a client\n";
    print $client $greeting;
}
