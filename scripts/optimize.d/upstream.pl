#!/usr/bin/perl
# The training's HTTP/1 upstream, on a free loopback port, which it prints. /N is answered with N bytes.
use strict;
use warnings;
use IO::Socket::INET;

my $listener = IO::Socket::INET->new(LocalAddr => '127.0.0.1', Listen => 1024) or die "cannot listen: $!\n";
$| = 1;
print $listener->sockport, "\n";
$SIG{CHLD} = 'IGNORE';
$SIG{PIPE} = 'IGNORE';
while (1) {
    my $client = $listener->accept or next;
    next if fork // die "cannot fork: $!\n";
    close $listener;
    local $/ = "\r\n\r\n";
    while (my $head = <$client>) {
        my ($length) = $head =~ m{^\w+ /(\d+)};
        read $client, my $upload, $1 if $head =~ /^content-length: (\d+)/mi;
        my $closes = $head =~ /^connection: close|^\S+ \S+close/mi;
        my $fields = "Content-Type: text/plain\r\nContent-Length: $length\r\n" . ($closes ? "Connection: close\r\n" : '');
        print $client "HTTP/1.1 200 OK\r\n$fields\r\n" . 'x' x $length;
        last if $closes;
    }
    exit;
}
