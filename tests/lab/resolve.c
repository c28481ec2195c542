/* resolve NAME [ROOT]: prints what getaddrinfo gives, with the files under ROOT. With no name, it sleeps. */
#include <arpa/inet.h>
#include <netdb.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
  while (count < 2) pause();
  if (count > 2 && chroot(arguments[2]) != 0) return 2;
  struct addrinfo hints = {.ai_family = AF_UNSPEC, .ai_socktype = SOCK_STREAM}, *found;
  int error = getaddrinfo(arguments[1], NULL, &hints, &found);
  if (error != 0) return puts(error == EAI_AGAIN ? "try again" : "not found") < 0;
  for (; found; found = found->ai_next) {
    char text[INET6_ADDRSTRLEN];
    getnameinfo(found->ai_addr, found->ai_addrlen, text, sizeof text, NULL, 0, NI_NUMERICHOST);
    puts(text);
  }
}
